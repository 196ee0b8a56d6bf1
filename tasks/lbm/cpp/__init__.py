"""The C++ loops that go around the generated arithmetic."""
