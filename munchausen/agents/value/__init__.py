"""The value-based agent: head × operator × replay × exploration."""
