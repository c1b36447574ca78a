# Open with `concord trial open`, once paclitaxel-breast:1 is locked and approved.
trial: NEO-1
signature: "paclitaxel-breast:1"
arms:
  sensitive: taxane
  resistant: standard
  no-call: standard
retests: 1
# `borderline` is on the scale of the cuts (`concord show`); a control's range is of scores.
# borderline: 0.05
# controls:
#   CONTROL-HIGH: {low: 0.4, high: 0.9}
