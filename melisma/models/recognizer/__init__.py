"""A Whisper with a CTC head: a content encoder and a recogniser in one."""
