"""Putting a model on the Hugging Face hub. ``open_model`` loads it from there by the same name."""

import shutil
import tempfile
from pathlib import Path

from teamdetr.detection.storage.importers import open_model
from teamdetr.detection.storage.kinds import HUB_NAME, resolve
from teamdetr.detection.storage.model_folder import CARD_FILE, save_model
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.pretrained.weights import LOG_IN


def publish(model: str, name: str, *, public: bool = False, replace: bool = False) -> str:
    """Upload the weights, their description and the card, and nothing else. Returns the model's address."""
    import huggingface_hub

    if not HUB_NAME.fullmatch(name):
        raise InputError(f"'{name}' is not a name on the hub. Give one like my-account/my-detector.")
    with tempfile.TemporaryDirectory() as folder:
        module, info = open_model(model)
        if (home := resolve(model).model_folder) and (home / CARD_FILE).is_file():  # it may have been edited
            shutil.copyfile(home / CARD_FILE, Path(folder, CARD_FILE))
        save_model(folder, module, info)
        try:
            client = huggingface_hub.HfApi()
            if not replace and client.repo_exists(name):
                raise InputError(f"'{name}' is on the hub already. Choose another name, or add --replace.")
            address = client.create_repo(name, private=not public, exist_ok=replace)
            client.upload_folder(repo_id=name, folder_path=folder, commit_message="Upload the detector")
        except InputError:
            raise
        except Exception as error:  # the client's errors share no base: HTTP, sockets, names
            raise TeamDetrError(
                f"'{name}' could not be put on the Hugging Face hub ({type(error).__name__}). Check the "
                f"network, and {LOG_IN} that may write there."
            ) from error
    return str(address)
