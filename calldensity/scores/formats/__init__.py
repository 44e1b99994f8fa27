"""From files to rows: the known formats, the files of a source, and the checks that each row passes."""
