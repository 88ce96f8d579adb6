"""Learning from traffic: reviews, adaptation, the alarm, and new and edited classes."""
