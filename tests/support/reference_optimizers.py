"""The optimizers' formulas in plain NumPy, one row at a time."""

import numpy as np

from mpips import optim

OPTIMIZERS = {
    "sgd": optim.SGD(0.1),
    "momentum": optim.SGD(0.1, momentum=0.9),
    "adagrad": optim.Adagrad(0.1),
    "row-adagrad": optim.RowAdagrad(0.1),
    "adam": optim.Adam(0.1, betas=(0.8, 0.9), eps=1e-3),
    "ftrl": optim.FTRL(0.1, beta=0.5, l1=0.3, l2=0.2),
    "assign": optim.Assign(),
}


class ReferenceRows:
    """Rows 0 to n - 1 of a table that starts at zero, in float64."""

    def __init__(self, optimizer, n, dim):
        self.optimizer, self.lr = optimizer, getattr(optimizer, "lr", None)
        self.values, self.first, self.second = np.zeros((3, n, dim))
        self.steps = np.zeros(n, int)

    def push(self, keys, pushed):
        sums = np.zeros_like(self.values)
        np.add.at(sums, keys, pushed)
        for key in np.unique(keys):
            self.steps[key] += 1
            row, first, second = self.values[key], self.first[key], self.second[key]
            row[:] = self._stepped(row, first, second, sums[key], self.steps[key])

    def _stepped(self, row, first, second, gradient, steps):
        match self.optimizer:
            case optim.SGD(momentum=momentum):
                first[:] = momentum * first + gradient
                return row - self.lr * first
            case optim.Adagrad(eps=eps):
                second += gradient**2
                return row - self.lr * gradient / (np.sqrt(second) + eps)
            case optim.RowAdagrad(eps=eps):
                second += np.mean(gradient**2)
                return row - self.lr * gradient / (np.sqrt(second) + eps)
            case optim.Adam(betas=(beta1, beta2), eps=eps):
                first[:] = beta1 * first + (1 - beta1) * gradient
                second[:] = beta2 * second + (1 - beta2) * gradient**2
                mean, square = first / (1 - beta1**steps), second / (1 - beta2**steps)
                return row - self.lr * mean / (np.sqrt(square) + eps)
            case optim.FTRL(beta=beta, l1=l1, l2=l2):
                sigma = (np.sqrt(second + gradient**2) - np.sqrt(second)) / self.lr
                first += gradient - sigma * row
                second += gradient**2
                shrunk = np.sign(first) * np.maximum(np.abs(first) - l1, 0)
                return -shrunk / ((beta + np.sqrt(second)) / self.lr + l2)
            case optim.Assign():
                return gradient
        return row + gradient
