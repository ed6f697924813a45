from colony.page.extension import Extension

extension = Extension()
