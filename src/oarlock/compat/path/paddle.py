"""What `import paddle` finds in a new process that has this folder on its path. It gives way to the stand-in."""

import sys

import oarlock.compat

del sys.modules[__name__]
oarlock.compat.install()
