"""Audit more models than the test suite does, and print the counts by kind: python tests/audit/run.py COUNT"""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from audit.verdicts import AUDITS  # noqa: E402


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--audit", choices=AUDITS, default="plain")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", action="store_true", help="print each model that has a finding")
    options = parser.parse_args()
    kinds, found = Counter(), Counter()
    for seed in range(options.first, options.first + options.count):
        case, findings = AUDITS[options.audit](seed)
        kinds.update(case.script.kinds)
        found.update({finding.kind for finding in findings})
        for kind, detail in findings:
            print(f"seed {seed}: {kind}: {detail}", flush=True)
        if findings and options.show:
            print(case.script.text, case.script.params, sep="")
    for kind, count in sorted(kinds.items()):
        print(f"{count:7,}  {kind}")
    print(f"{options.count:7,}  models")
    for kind, count in sorted(found.items()):
        print(f"{count:7,}  with a finding: {kind}")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
