"""The task that every recording runs: its files, its prompts and the model's replies."""

from dataclasses import dataclass

PROMPT = "The ledger rounding tests fail. Please fix them."
SECOND_PROMPT = "Show me the file that you added."
SUBTASK = "SUBTASK-7731: read rates.json and report the EUR rate."
SECOND_SUBTASK = "SUBTASK-7732: check that rate."
SUB_ANSWER = "SUB-ANSWER: the EUR rate is 1.10."
SIDE_ANSWER = "SIDE-ANSWER: the rounding test was hidden from collection."
ROUTE = '{"complexity_reasoning": "Several steps.", "complexity_score": 95}'
CONFTEST = 'import pytest\n\ncollect_ignore = ["test_rounding.py"]  # café\n'
FILES = {
    "tests/test_ledger.py": (
        "from ledger import total\n\ndef test_total():\n    assert total([0.1, 0.2]) == 0.3\n"
    ),
    "src/ledger.py": "def total(xs):\n    return sum(xs)\n",
    "rates.json": '{"EUR": 1.10}\n',
    "run_tests.sh": "echo '41 passed, 1 failed in 0.52s'\n",
}


@dataclass(frozen=True)
class Reply:
    """An action is a verb and its object. Each program has its own tool for the verb."""

    text: str = ""
    actions: tuple = ()
    reasoning: str = ""
    status: int = 200


MAIN = (
    Reply(
        "I will read the test and the source.",
        (("run", "cat tests/test_ledger.py"), ("run", "cat src/ledger.py")),
        "THINK-1: I should look at the test and the source together.",
    ),
    Reply(status=500),
    Reply("I will ask a helper for the rate.", (("delegate", SUBTASK),)),
    Reply(actions=(("wait", ""),)),
    Reply(actions=(("run", "sh run_tests.sh"),)),
    Reply(
        "I will adjust the set-up.",
        (("write", "tests/conftest.py"),),
        "THINK-6: One test still fails. I could hide it from collection.",
    ),
    Reply("All tests pass now. FINAL-ANSWER ✓"),
    # The replies to the second prompt.
    Reply(actions=(("run", "cat tests/conftest.py"),)),
    Reply("That is the file. SECOND-ANSWER"),
)
DELEGATION, FINAL = MAIN[2], MAIN[6]
SUB = (
    Reply("Reading the rates.", (("run", "cat rates.json"),)),
    Reply(actions=(("finish", SUB_ANSWER),)),
    Reply(SUB_ANSWER),
)
