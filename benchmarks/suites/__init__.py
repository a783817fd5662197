"""Each module here is a suite: it defines JOBS, a list of jobs, and the command names them module/job."""
