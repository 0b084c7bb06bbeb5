# The build writes this module.
EXACT_VERSION: str
