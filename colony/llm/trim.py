"""Drop the oldest turns of a conversation that is too long for its lane."""

from colony.llm.request import ChatMessage, CompletionRequest

# No vocabulary averages more characters than this to a token, so a longer ending is not worth tokenizing.
_MAX_CHARACTERS_PER_TOKEN = 16
# A turn costs tokens in the chat template too.
_CHARACTERS_PER_TURN = 16


def trim_candidates(request: CompletionRequest, lane_tokens: int) -> list[tuple[ChatMessage, ...]]:
    """Return the conversations to try, longest first.

    Each keeps the system message, and goes on from a user's message or from a tool call. A call stays with
    its result, and with the user's message that led to it.

    A cut changes every position after it, which makes the lane cold. So cuts are about a quarter of a lane
    apart, and counted from the start: as the conversation grows, one cut serves for several turns.
    """
    messages = request.messages
    if not request.trim:
        return [messages]
    first = next((index for index, message in enumerate(messages) if message.role != "system"), 0)
    sizes = list(map(_size, messages))
    # A cut keeps the message at `question`, if that is not None, and all from `start` on.
    cuts: list[tuple[int | None, int]] = [(None, first)]
    last, question = cuts[0], first if messages[first].role == "user" else None
    since_cut, remaining = 0, sum(sizes)
    for start in range(first + 1, len(messages)):
        since_cut += sizes[start - 1]
        remaining -= sizes[start - 1]
        message, previous = messages[start], messages[start - 1]
        if message.role == "user" and not (previous.role == "assistant" and previous.call):
            last, question = (None, start), start
        elif message.role == "assistant" and message.call and previous.role == "tool":
            last = question, start
        else:
            continue
        if since_cut >= lane_tokens:
            since_cut = 0
            if remaining <= lane_tokens * _MAX_CHARACTERS_PER_TOKEN:
                cuts.append(last)
    return [
        messages[:first] + (() if question is None else (messages[question],)) + messages[start:]
        for question, start in dict.fromkeys([*cuts, last])
    ]


def _size(message: ChatMessage) -> int:
    call = message.call if message.role == "assistant" else None
    return len(message.content) + _CHARACTERS_PER_TURN + (len(call.arguments) if call else 0)
