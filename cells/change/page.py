from colony.page import Extension

extension = Extension()
