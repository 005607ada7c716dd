"""From files to results on disk. Every command goes through `subject.run_job`."""
