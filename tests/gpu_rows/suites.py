"""Parts of the test suite, on the real device."""

import subprocess
import sys

from gpu_rows.run import NotRun


def run_tests(run, selection, *files):
    if files == ("tensorflow",) and not run.rehearsal:
        code = "import tensorflow; assert tensorflow.test.is_built_with_cuda()"
        if subprocess.run([sys.executable, "-c", code]).returncode:
            raise NotRun("this TensorFlow is built without CUDA")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "-k", selection]
    result = subprocess.run([*command, *(f"tests/test_{name}.py" for name in files)], stdout=subprocess.PIPE, text=True)
    print(result.stdout)
    summary = result.stdout.strip().rpartition("\n")[2].strip("= ")
    assert not result.returncode, summary
    run.say(summary)
