"""A login-node script: python driver.py [SITE]

With no site it runs on this machine. Run it again after an interruption, and it goes on where it was.
"""

import sys

import scalesweep as ss

campaign = ss.Campaign(
    name="lbm-driver",
    suite="lbm",
    repeats=3,
    scaling=ss.Scaling(kind="strong", domain=[64, 64, 64], ranks=[1, 2], decompositions="all"),
    sweep={"steps": 50},
    run=ss.Run(time_limit="5m"),
)

ds = ss.run(campaign, site=sys.argv[1] if len(sys.argv) > 1 else None, out="results/lbm-driver")

print("Best decomposition:", ds.time.median("repeat").idxmin("decomposition").to_series().to_dict())
print("Speed-up:", ds.scaling.speedup("time").speedup.to_series().round(2).to_dict())
print(
    "MLUPS on 2 ranks as 1x1x2:",
    round(ds.mlups.sel(ranks=2, decomposition="1x1x2").median("repeat").item(), 1),
)
