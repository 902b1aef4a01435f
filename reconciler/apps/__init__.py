"""Apps as pure decisions: what each may do, which are applied, who owns what, and a Plan for each."""
