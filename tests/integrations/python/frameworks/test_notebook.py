from IPython.core.formatters import DisplayFormatter


def test_ipython_shows_a_result_with_its_plot(client):
    result = client.run("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show(); print(42)", policy="data")
    forms, _ = DisplayFormatter().format(result)
    assert "stdout='42\\n' displays=1" in forms["text/plain"]
    assert ">42\n</pre>" in forms["text/html"]
    assert '<img src="data:image/png;base64,iVBOR' in forms["text/html"]
