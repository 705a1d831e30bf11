"""Makes a Python process follow its parent, which put this folder on PYTHONPATH. Any version of Python may run this."""

import os
import sys

if sys.version_info >= (3, 11):  # noqa: UP036
    __import__("_keelrt_hook").install("it was started by python -m keelrt, or by a process that uses KeelRT")

# The environment's own sitecustomize runs next. Python expects the ImportError if there is none.
sys.path[:] = [each for each in sys.path if os.path.abspath(each) != os.path.dirname(os.path.abspath(__file__))]
_this = sys.modules.pop("sitecustomize")  # Python 2 would clear the globals of a module that nothing holds.
__import__("sitecustomize")
