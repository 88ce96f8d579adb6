"""The steps of a recognizer: parse, fit, calibrate and decide. They hold no formula."""
