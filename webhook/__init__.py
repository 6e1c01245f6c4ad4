"""npugate: admission, scheduling and reporting for Ascend NPUs and AMD GPUs."""

__version__ = "0.1.0"
