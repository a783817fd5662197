"""The attributes and methods of `Fit`, in one base class for each job. Each method delegates to a lower layer."""
