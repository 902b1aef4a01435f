"""What tests need to drive and to observe a sandbox."""
