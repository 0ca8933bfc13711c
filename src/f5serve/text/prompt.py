"""Join a reference's transcript to the text that follows it."""


def join_prompt(transcript: str, text: str) -> str:
    """What the model reads, to the character as upstream's PyTorch path writes it.

    Without a full stop the model runs the reference's last word into the new speech. Upstream adds one even
    after a question mark, and two spaces after it.
    """
    closed = " ".join(transcript.split())
    if not closed.endswith("。"):
        closed = closed.removesuffix(".") + ".  "
    return closed + text
