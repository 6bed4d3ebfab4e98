"""Named calls between ranks, for the control plane. Keys and values never travel this way."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from mpips._transport.mailbox import Bytes, Mailbox, Message, Reply, Topic
from mpips.errors import InputError


def _packed(value: object) -> list[Bytes]:
    return [np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)]


def _unpacked(message: Message) -> Any:
    return pickle.loads(message.parts[0].data)


class Answer:
    """What a call returns. An exception that was given as the answer is raised."""

    def __init__(self, mailbox: Mailbox, reply: Reply) -> None:
        self._mailbox, self._reply = mailbox, reply

    def done(self) -> bool:
        if not self._reply.arrived:
            self._mailbox.poll()
        return self._reply.arrived

    def outcome(self) -> Any:
        """Wait, and return the answer even if it is an exception."""
        return self._reply.wait()

    def wait(self) -> Any:
        if isinstance(value := self.outcome(), BaseException):
            raise value
        return value


class Caller:
    """A call that may be answered later."""

    def __init__(self, mailbox: Mailbox, message: Message) -> None:
        self._mailbox, self._message = mailbox, message

    @property
    def listens(self) -> bool:
        return bool(self._message.ticket)

    def answer(self, value: object = None) -> None:
        if self.listens:
            self._mailbox.answer(self._message, (), _packed(value))


class Calls:
    """Calls from one rank to another run in the order they were made."""

    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        self._handlers: dict[str, Callable[..., None]] = {}
        mailbox.handlers[Topic.CALL] = self._dispatch

    def receive(self, name: str, handler: Callable[..., None]) -> None:
        """Run ``handler(caller, *args)`` for calls of ``name``; it answers when it likes."""
        self._handlers[name] = handler

    def serve(self, name: str, function: Callable[..., object]) -> None:
        """Answer calls of ``name`` with ``function(*args)``, or with its refusal."""

        def handler(caller: Caller, *args: object) -> None:
            try:
                caller.answer(function(*args))
            except (InputError, MemoryError) as error:
                if not caller.listens:
                    raise
                caller.answer(error)

        self.receive(name, handler)

    def call(self, rank: int, name: str, *args: object) -> Answer:
        ticket, reply = self.mailbox.expect(_unpacked)
        self.mailbox.send(rank, Topic.CALL, (), _packed((name, args)), ticket)
        return Answer(self.mailbox, reply)

    def tell(self, rank: int, name: str, *args: object) -> None:
        """Call without wanting an answer."""
        self.mailbox.send(rank, Topic.CALL, (), _packed((name, args)))

    def _dispatch(self, message: Message) -> None:
        name, args = _unpacked(message)
        self._handlers[name](Caller(self.mailbox, message), *args)


def outcomes(answers: list[Answer]) -> list[Any]:
    """Wait for all ``answers``, and only then raise the first that is an exception."""
    for answer in answers:
        answer.outcome()
    return [answer.wait() for answer in answers]
