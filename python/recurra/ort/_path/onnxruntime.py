"""What `import onnxruntime` finds in a child process, whose path has this folder."""

import sys

import recurra.ort

del sys.modules[__name__]
recurra.ort.install()
