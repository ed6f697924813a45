from colony.admin import Admin
from colony.page.extension import Extension


def extension_for(admin: Admin) -> Extension:
    return Extension()
