"""An HTTP endpoint on the data owner's side, which asks the model's owner in private.

Run `python examples/fastapi_service.py HOST:PORT` against `obliq serve`, and post rows as JSON to
/predict. Needs `pip install fastapi uvicorn`.
"""

import sys
from contextlib import asynccontextmanager

import obliq
import uvicorn
from fastapi import FastAPI, HTTPException


def make_app(address):
    @asynccontextmanager
    async def lifespan(app):
        # The session refills its stock between requests, and outlives a restart of the server.
        with obliq.connect(address, keep_prepared=4) as app.state.session:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/predict")
    async def predict(rows: list[list[float]]):
        try:
            result = await app.state.session.run_async(rows)
        except obliq.RangeError as error:
            raise HTTPException(422, {"message": str(error), "rows": error.rows}) from error
        except obliq.InputError as error:
            raise HTTPException(422, {"message": str(error)}) from error
        except obliq.PeerError as error:
            raise HTTPException(503, {"message": str(error)}) from error
        outputs = {name: values.tolist() for name, values in result.outputs.items()}
        return {"outputs": outputs, "model_id": result.model_id}

    return app


if __name__ == "__main__":
    uvicorn.run(make_app(sys.argv[1]))
