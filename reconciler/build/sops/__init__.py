"""Files that sops encrypted: telling them, opening them, and doing without a key."""

from reconciler.build.sops.decryption import Damaged, NoKey, decrypt, recipients
from reconciler.build.sops.formats import is_encrypted
from reconciler.build.sops.values import plaintexts, stand_in

__all__ = ["Damaged", "NoKey", "decrypt", "is_encrypted", "plaintexts", "recipients", "stand_in"]
