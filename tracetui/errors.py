"""Errors that the user can fix."""


class UserError(Exception):
    """Its text names the cause. The command line prints it on one line."""

    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(message)
        self.exit_code = exit_code
