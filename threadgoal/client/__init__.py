"""What an app uses to set, steer and watch goals."""
