"""Coverage-guided fuzzing of one parser: `python -m tests.fuzz PARSER [libFuzzer flags]`. Needs atheris."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["webhook", "yaml"]):
    from tests.fuzz.properties import OF_BYTES, OF_TEXT
    from tests.fuzz.samples import SAMPLES

if len(sys.argv) < 2 or sys.argv[1] not in SAMPLES:
    sys.exit(f"name a parser: {', '.join(SAMPLES)}")
name, *flags = sys.argv[1:]
with tempfile.TemporaryDirectory() as corpus:
    for number, sample in enumerate(SAMPLES[name]):
        Path(corpus, str(number)).write_text(sample)
    check = OF_BYTES.get(name) or (lambda data: OF_TEXT[name](data.decode(errors="replace")))
    atheris.Setup([sys.argv[0], corpus, *flags], check)
    atheris.Fuzz()
