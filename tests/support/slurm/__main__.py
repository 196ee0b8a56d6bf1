"""Start or stop a test cluster by hand."""

import argparse
import shlex
import sys

from support import slurm


def main():
    parser = argparse.ArgumentParser(
        prog="python -m support.slurm",
        description=slurm.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("action", choices=["up", "env", "down"])
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--no-accounting", action="store_true", help="start no slurmdbd, so sacct fails")
    parser.add_argument("--conf", action="append", default=[], metavar="KEY=VALUE", help="for slurm.conf")
    args = parser.parse_args()

    cluster = slurm.Cluster(args.folder)
    if args.action == "up":
        cluster.up(accounting=not args.no_accounting, conf=dict(line.split("=", 1) for line in args.conf))
        print(cluster.run("sinfo"), end="")
    elif args.action == "down":
        cluster.down()
    else:
        for name, value in {**cluster.variables, "SCALESWEEP_TEST_SLURM": str(cluster.root)}.items():
            print(f"export {name}={shlex.quote(value)}")


try:
    main()
except slurm.Unavailable as error:
    sys.exit(str(error))
