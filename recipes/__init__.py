"""The scripts that rebuild what fastlm bundles. Run them from the root of the repository."""
