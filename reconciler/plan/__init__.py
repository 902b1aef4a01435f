"""What must change, why, and in which order. Pure: values in, values out."""
