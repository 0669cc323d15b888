"""The part of tracetui that runs inside the job. Standard library only, Python 3.9 and later."""
