from sana_core.cli import main


def run(*args):
    """The command line's exit code."""
    try:
        return main([str(each) for each in args])
    except SystemExit as stop:
        return stop.code
