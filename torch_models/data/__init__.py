"""From files, in every format that the originals read, to labelled pixels."""
