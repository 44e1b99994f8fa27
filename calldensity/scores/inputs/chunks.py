from calldensity.tables.cells import ROW_BITS, Chunk, Origins

__all__ = ["ROW_BITS", "Chunk", "Origins"]
