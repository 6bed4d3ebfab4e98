from mpips.data.files.together import all_have, share_out

__all__ = ["all_have", "share_out"]
