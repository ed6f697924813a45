import psutil


def workers() -> list[psutil.Process]:
    """Return the model workers of this process. Other tests may have left it other children."""
    return [
        child for child in psutil.Process().children() if "colony.llm.llama.worker_main" in child.cmdline()
    ]
