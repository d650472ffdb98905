"""A small table, as text and as the rows that it must give."""

CLEAN = """\
id,name,lat,lon,price
1,Old Mill,40.64749,-73.97237,149.5
2,"Café, East",-33.86785,151.20732,1225.25
3,Harbour,51.5,-0.12776,80.0
"""
ROWS = {
    "lon": [-73.97237, 151.20732, -0.12776],
    "lat": [40.64749, -33.86785, 51.5],
    "valid": [True] * 3,
    "id": [1, 2, 3],
    "name": ["Old Mill", "Café, East", "Harbour"],
    "price": [149.5, 1225.25, 80.0],
}
