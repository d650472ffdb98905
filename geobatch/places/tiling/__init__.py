"""Cutting shapes into square tiles of true metres, with no more than a part in memory."""
