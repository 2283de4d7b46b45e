"""What a run keeps on disk. docs/formats.md describes each file."""
