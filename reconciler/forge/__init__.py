"""GitHub and GitLab: comments, commit statuses and what their CI tells a job. It is handed redacted text."""
