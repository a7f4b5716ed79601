"""Video files, cameras and windows. Frames are (h, w, 3) uint8 RGB."""

from fastlm.io.video.cameras import CameraError
from fastlm.io.video.decoding import DamagedVideoError
from fastlm.io.video.libraries import opencv, quiet_opencv
from fastlm.io.video.reading import Frame, Video
from fastlm.io.video.window import Window
from fastlm.io.video.writing import CODECS, write_video

__all__ = [
    "CODECS",
    "CameraError",
    "DamagedVideoError",
    "Frame",
    "Video",
    "Window",
    "opencv",
    "quiet_opencv",
    "write_video",
]
