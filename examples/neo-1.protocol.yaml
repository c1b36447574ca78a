# Open with `concord trial open`, once paclitaxel-breast:1 is locked and approved.
trial: NEO-1
signature: "paclitaxel-breast:1"
arms:
  sensitive: taxane
  resistant: standard
  no-call: standard
retests: 1
# Both of these are on the signature's own scale: see `concord show paclitaxel-breast:1`.
# borderline: 0.05
# controls:
#   CONTROL-HIGH: {low: 0.4, high: 0.9}
