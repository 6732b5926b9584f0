"""What any layer needs: arrays, verdicts, refusals, and running kernels on devices."""
