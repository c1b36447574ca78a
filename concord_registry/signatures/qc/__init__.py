"""Sample quality control (QC), as versioned rules.

A signature names its rule and holds that rule's limits. A released rule is never changed, since
that would change which patients get a call: a better check goes into a new rule.
"""
