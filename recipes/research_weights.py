"""`python -m recipes.research_weights MODEL...`: let trained models use the research detector.

`fastlm train` always gives a model the open one. This is the last step in rebuilding `face68`,
`face68-sparse` and `face68-clm`, which are non-commercial anyway.
"""

import sys

from fastlm.alignment.files import RESEARCH, read_model
from fastlm.io.archive import write_archive

if __name__ == "__main__":
    for path in sys.argv[1:]:
        write_archive(path, "model", *read_model(path)._replace(detector=RESEARCH).contents())
