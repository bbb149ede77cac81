"""The ellitope design: its program types, their conic form, and a direct method."""
