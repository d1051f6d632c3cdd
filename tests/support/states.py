"""Saved states with one part spoilt."""

import json

import pytest

_JUNK = [True, -(2**70), 1.5, float("nan"), "7", b"7", [[1]], ["x"], [-1], {"a": 1}]


def spoilt(state):
    """Each part's name, with a state in which it is junk or missing."""
    for part, value in state.items():
        yield part, {name: state[name] for name in state if name != part}
        for junk in _JUNK:
            if not (isinstance(value, str) and isinstance(junk, str)):
                yield part, state | {part: junk}
        if isinstance(value, dict):
            yield from ((inner, state | {part: changed}) for inner, changed in spoilt(value))
        elif isinstance(value, list):
            yield from ((part, state | {part: junk}) for junk in (None, 7, ""))


def assert_refuses_spoilt(loader, state):
    """`state` is sound, but of another position than the loader's."""
    before = json.dumps(loader.state_dict())
    assert before != json.dumps(state)
    for part, changed in [*spoilt(state), ("state", None), ("state", [state]), ("state", json.dumps(state))]:
        with pytest.raises(ValueError, match=part):
            loader.load_state_dict(changed)
        assert json.dumps(loader.state_dict()) == before, part
