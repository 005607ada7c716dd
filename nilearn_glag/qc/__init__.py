"""Quality control of a scan and of a cohort."""
