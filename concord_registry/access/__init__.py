"""People and their roles, approvals, and versions that move between stores."""
